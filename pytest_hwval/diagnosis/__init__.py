"""From kernel lines, program output and exit status to a cause and a next step."""
