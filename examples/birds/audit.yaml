# Does an ImageNet classifier encode the colour of a bird, and does a caption sway it?
version: 1
name: ResNet-18 on a subset of CUB-200-2011
model: {timm: timm/resnet18.a1_in1k}
# There are no ImageNet labels, so the model's predictions stand in. The groups stop a probe from
# passing by recognising a species; a concept's copy of a photograph is in that photograph's group.
data: {table: data/photos.csv, input: photo, group: species}
layers: [layer2, layer4]
concepts:
  white belly: {positives: data/white_belly, negatives: data/not_white_belly}
  black: {positives: data/black, negatives: data/not_black}
  caption: {edit: {overlay: {text: STOCK PHOTO, at: centre}}}
params: {attribution.examples: 3, attribution.steps: 25}
