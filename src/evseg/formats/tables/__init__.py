"""Events as columns of numbers: text, NumPy and MATLAB files."""
