# Cases that need a download. Run one by name: dvc repro pipelines/dvc.yaml:mnist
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

metrics:
  - ../results/mnist/metrics.json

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
