# Read by the DVC stages, and by `carscope run --params params.yaml`. See docs/running.md.
# null leaves a value to the case and the profile.
seed: 0
profile: quick
device: auto
layers: null
train:
  epochs: null
  patience: null
  batch_size: null
  learning_rate: null
  weight_decay: null
  validation_fraction: 0.1
concepts:
  size: 200
  holdout: 50
  repeats: null
car:
  kernel: rbf
  C: 1.0
  gamma: scale
cav:
  alpha: 0.01
density:
  trials: null
significance:
  probes: [car, cav]
  permutations: 100
  max_permutations: 3200
  folds: 5
  level: 0.05
attribution:
  method: integrated_gradients
  examples: null
  steps: 50
usage:
  smallest_effect: 0.05
  level: 0.05
  examples: auto
  controls: true
shortcut:
  strength: null
