# The other cases. Run one by name: dvc repro pipelines/dvc.yaml:mnist
stages:
  demo:
    wdir: ..
    cmd: carscope demo results/demo
    deps:
      - flows
      - src/carscope
      - tasks
    outs:
      - results/demo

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

  fetch-ecg:
    wdir: ..
    cmd: carscope fetch ecg --out data/ecg
    outs:
      - data/ecg

  ecg:
    wdir: ..
    cmd: carscope run ecg --data data/ecg --params params.yaml --out results/ecg
    deps:
      - data/ecg
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/ecg/figures
      - results/ecg/manifest.json
      - results/ecg/probes
      - results/ecg/report.html
      - results/ecg/tables
      - results/ecg/weights.safetensors
      - results/ecg/metrics.json:
          cache: false

  # On the simulated cohort. Real patients do not belong in a DVC remote.
  seer:
    wdir: ..
    cmd: carscope run seer --params params.yaml --out results/seer
    deps:
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/seer/figures
      - results/seer/manifest.json
      - results/seer/network.json
      - results/seer/probes
      - results/seer/report.html
      - results/seer/tables
      - results/seer/weights.safetensors
      - results/seer/metrics.json:
          cache: false

  # These two cannot be downloaded: 'carscope fetch CASE --data PATH' fills data/CASE.
  cub:
    wdir: ..
    cmd: carscope run cub --data data/cub --params params.yaml --out results/cub
    deps:
      - data/cub
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/cub/figures
      - results/cub/manifest.json
      - results/cub/network.json
      - results/cub/probes
      - results/cub/report.html
      - results/cub/tables
      - results/cub/weights.safetensors
      - results/cub/metrics.json:
          cache: false

  imdb:
    wdir: ..
    cmd: carscope run imdb --data data/imdb --params params.yaml --out results/imdb
    deps:
      - data/imdb
      - flows
      - src/carscope
      - tasks
    params:
      - params.yaml:
    outs:
      - results/imdb/figures
      - results/imdb/manifest.json
      - results/imdb/network.json
      - results/imdb/probes
      - results/imdb/report.html
      - results/imdb/tables
      - results/imdb/weights.safetensors
      - results/imdb/metrics.json:
          cache: false

metrics:
  - ../results/demo/scan/metrics.json
  - ../results/demo/repair/metrics.json
  - ../results/mnist/metrics.json
  - ../results/shortcut/metrics.json
  - ../results/ecg/metrics.json
  - ../results/seer/metrics.json
  - ../results/cub/metrics.json
  - ../results/imdb/metrics.json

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
