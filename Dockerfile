# docker build --target cpu|cuda|tpu. JAX's wheels include CUDA and libtpu, so all three share one base.
FROM python:3.15-slim AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 XDG_CACHE_HOME=/cache MPLCONFIGDIR=/cache/matplotlib
# World-writable, since `docker run --user` may select any user.
RUN useradd --create-home --uid 1000 levyjax && install -d -m 1777 /work /cache
COPY . /src
WORKDIR /work
# The exec form delivers the SIGTERM of `docker stop` to the command, which then saves its finished chunks.
ENTRYPOINT ["levyjax"]
CMD ["--help"]

FROM base AS cuda
RUN pip install "/src[buckets,cuda]"
USER 1000

FROM base AS tpu
RUN pip install "/src[buckets,tpu]"
USER 1000

# The last stage is the default target.
FROM base AS cpu
RUN pip install "/src[buckets]"
USER 1000
