"""The default model: a windowed Fourier layer, coded under a Fourier-KAN fitted to the clip."""
