"""FFT accuracy, on problems named as rocFFT names them. The method is in docs/fft.md."""
