# From the repository's root: docker build -f cluster/Dockerfile -t nullsift .
FROM python:3.11-slim

# KubeRay's probes use wget, `ray up` uses rsync and ssh, and torch.compile needs a C compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
# PyTorch's wheels bring CUDA with them. Ray's version must match the cluster configs.
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[train,c2pa]" && rm -rf /src

RUN useradd --create-home ray
USER ray
WORKDIR /home/ray
# `ray up` reads HOME from the image, and starts it with a runtime that looks for the NVIDIA names.
ENV HOME=/home/ray NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 HF_HUB_DISABLE_TELEMETRY=1

# With the weights in the image, a thousand workers don't each ask the hub.
RUN python -c "import nullsift; nullsift.Detector()"
