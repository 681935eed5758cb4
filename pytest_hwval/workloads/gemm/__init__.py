"""Matrix products under sustained load, each one checked. The method is in docs/gemm.md."""
