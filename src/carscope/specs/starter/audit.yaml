# Run this with: carscope audit audit.yaml
# As it stands, it audits a small network on the wines that it was trained on (UCI's Wine data, by
# M. Forina and others). Change it to point at your own. Paths are relative to this file.
version: 1
name: Wine starter

model:
  factory: starter/model.py:build       # or package.module:function
  weights: starter/weights.safetensors  # or a .pt or .ckpt file, or models:/skin@candidate
  classes: [cultivar A, cultivar B, cultivar C]  # in the order of the outputs
  # arguments: {num_classes: 3}
  # For images, as in training. Or name a function: model.py:preprocess
  # preprocess: {size: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  # In place of a factory, a pretrained model with its own preprocessing:
  # timm: resnet18.a1_in1k
  # torchvision: resnet18
  # huggingface: distilbert/distilbert-base-uncased-finetuned-sst-2-english

data:
  table: starter/wine.csv  # or images: FOLDER, text: FILE or series: FILE.npz
  label: cultivar          # without labels, the model's predictions stand in
  # input: image_path      # a column of files or text, or a list of features; default: all others
  # group: patient_id      # keeps related examples together in every split and test

# 'carscope layers audit.yaml' lists the names. Leave this out for a spread over depth.
layers: [hidden1, hidden2]
# pooling: {hidden1: mean}  # none, mean, max, first or masked_mean

concepts:
  strong: {where: alcohol >= 13}
  dark: {where: color_intensity > 5}
  # An edit compares each example with itself, so it needs no assumptions.
  proline: {edit: {column: {name: proline, absent: 500, present: 1000}}}
  # blurred: {edit: {blur: {radius: 2}}}
  # smoker: {column: smoker}
  # ruler: {positives: concepts/ruler, negatives: concepts/no_ruler}

# A breach ends the run with exit status 3.
# gates:
#   - {concept: dark, must_be: not_used}

# params: {concepts.size: 100, examples: all}
