# Read by the DVC stages, and by `carscope run --params params.yaml`. See docs/running.md.
# null leaves a value to the case and the profile.
seed: 0
profile: quick
device: auto
memory_gb: 4
layers: null
thorough: null
show_examples: null
train:
  optimizer: null
  epochs: null
  patience: null
  batch_size: null
  learning_rate: null
  weight_decay: null
  validation_fraction: 0.1
concepts:
  size: null
  holdout: null
  repeats: null
car:
  kernel: null
  C: 1.0
  gamma: scale
cav:
  alpha: 0.01
density:
  trials: null
significance:
  probes: [car, cav]
  permutations: null
  max_permutations: 3200
  folds: 5
  level: 0.05
attribution:
  method: integrated_gradients
  examples: null
  steps: 50
  baseline: null
  concepts: null
usage:
  smallest_effect: auto
  smallest_flipped: 0.25
  level: 0.05
  examples: auto
  controls: true
tuning:
  enabled: false
  trials: null
adversarial:
  epsilon: 0.1
  examples: null
  steps: null
senn:
  epochs: null
contrastive:
  layer: auto
  weight: 1.0
  temperature: 0.1
shortcut:
  strength: null
ecg:
  split: beat
seer:
  age: auto
  psa: auto
  positive_cores: auto
  examined_cores: auto
  t_stage: auto
  primary: auto
  secondary: auto
  outcome: auto
  survival: auto
  patient: auto
  event: auto
cub:
  model: null
  finetune: null
  weights: auto
  concepts: auto
  labels: class
  scenes: none
imdb:
  glove: auto
  poems: auto
  words: auto
