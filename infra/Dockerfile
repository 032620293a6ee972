# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu  -t carscope:cpu  .
#   docker build -f infra/Dockerfile --target cuda -t carscope:cuda .
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1 CARSCOPE_HOME=/state
RUN useradd --create-home --uid 1000 carscope && install -d -o carscope /state
WORKDIR /build
COPY constraints.txt pyproject.toml README.md LICENSE ./
COPY src src
COPY flows flows
COPY tasks tasks
COPY infra/serve.sh /usr/local/bin/serve

# PyPI's PyTorch brings CUDA 13's libraries with it. The host supplies the driver, 580 or later.
FROM base AS cuda
# Triton compiles its launchers when a model first runs.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --constraint constraints.txt '.[servers,text,vision]'
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER carscope
WORKDIR /state
CMD ["carscope", "worker", "--pool", "gpu"]

# With TORCH_INDEX set to PyTorch's index of CPU builds, the image is several GB smaller.
FROM base AS cpu
ARG TORCH_INDEX
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --no-deps --constraint constraints.txt --index-url "$TORCH_INDEX" torch torchvision; \
    fi \
    && pip install --constraint constraints.txt '.[servers,text,vision]'
USER carscope
WORKDIR /state
CMD ["carscope", "worker", "--pool", "cpu"]
