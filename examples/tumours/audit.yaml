# Which properties of a tumour's cell nuclei does a small network use?
version: 1
name: An MLP on the Wisconsin breast cancer table
model: {factory: model.py:build, weights: data/weights.pt, classes: [benign, malignant]}
data: {table: data/tumours.csv, label: diagnosis}
concepts:
  large: {where: mean radius > 14}
  rough: {where: mean texture > 20}
