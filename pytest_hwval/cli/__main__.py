from pytest_hwval.cli import main

main()
