# Handwritten digits by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository). Some carry a
# simulated mark, which in training was on every 3 and on nothing else.
version: 1
name: Digits with a simulated mark
model:
  factory: model.py:build
  weights: weights.safetensors
data:
  series: digits.npz
  input: images
  label: digit
