# The default case, which a bare `dvc repro` runs. The others are in pipelines/dvc.yaml.
stages:
  fetch-digits:
    cmd: carscope fetch digits --out data/digits
    outs:
      - data/digits

  digits:
    cmd: carscope run digits --data data/digits --params params.yaml --out results/digits
    deps:
      - data/digits
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/digits/figures
      - results/digits/manifest.json
      - results/digits/probes
      - results/digits/report.html
      - results/digits/tables
      - results/digits/weights.safetensors
      - results/digits/metrics.json:
          cache: false

metrics:
  - results/digits/metrics.json

plots:
  - digits training:
      x: epoch
      y:
        results/digits/tables/training.csv: [train_loss, validation_loss]
      y_label: loss
  - digits held-out CAR accuracy:
      template: bar_horizontal
      x: car
      y:
        results/digits/tables/accuracy_by_layer.csv: layer
      x_label: accuracy
