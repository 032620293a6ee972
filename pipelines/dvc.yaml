# The other cases. Run one by name: dvc repro pipelines/dvc.yaml:mnist
stages:
  fetch-mnist:
    wdir: ..
    cmd: carscope fetch mnist --out data/mnist
    outs:
      - data/mnist

  mnist:
    wdir: ..
    cmd: carscope run mnist --data data/mnist --params params.yaml --out results/mnist
    deps:
      - data/mnist
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/mnist/figures
      - results/mnist/manifest.json
      - results/mnist/probes
      - results/mnist/report.html
      - results/mnist/tables
      - results/mnist/weights.safetensors
      - results/mnist/metrics.json:
          cache: false

  shortcut:
    wdir: ..
    cmd: carscope run shortcut --data data/digits --params params.yaml --out results/shortcut
    deps:
      - data/digits
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/shortcut/figures
      - results/shortcut/manifest.json
      - results/shortcut/probes
      - results/shortcut/report.html
      - results/shortcut/tables
      - results/shortcut/weights.safetensors
      - results/shortcut/metrics.json:
          cache: false

metrics:
  - ../results/mnist/metrics.json
  - ../results/shortcut/metrics.json

plots:
  - mnist training:
      x: epoch
      y:
        ../results/mnist/tables/training.csv: [train_loss, validation_loss]
      y_label: loss
  - mnist held-out CAR accuracy:
      template: bar_horizontal
      x: car
      y:
        ../results/mnist/tables/accuracy_by_layer.csv: layer
      x_label: accuracy
