# One image for the API and for workers. PyPI's torch brings CUDA with it, and also runs without a
# GPU. For a much smaller image that is only for CPUs:
#   docker build --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu -t neaf .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG TORCH_INDEX=""
RUN python -m venv /opt/neaf
ENV PATH=/opt/neaf/bin:$PATH
# A layer of its own, so that a change to neaf does not download it again.
RUN PIP_INDEX_URL="$TORCH_INDEX" pip install --no-cache-dir torch==2.13.0
WORKDIR /source
COPY . .
# pyproject.toml states the versions.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[server]"

FROM ${BASE}
RUN useradd --uid 10001 --create-home neaf && install -d -o neaf -g neaf -m 700 /data
COPY --from=build /opt/neaf /opt/neaf
# The image has no C compiler, which some of torch's CUDA kernels would need at run time.
ENV PATH=/opt/neaf/bin:$PATH \
    NUMBA_CACHE_DIR=/home/neaf/kernels \
    TORCH_DISABLE_NATIVE_JIT=1 \
    NEAF_DATA_DIR=/data \
    NEAF_HOST=0.0.0.0 \
    NEAF_PORT=8000
USER 10001
WORKDIR /data
RUN python -c "from neaf.codec import warm_up; warm_up()"
VOLUME /data
EXPOSE 8000
# The long start period is for a CPU unlike the builder's, on which the kernels compile again.
HEALTHCHECK --interval=10s --timeout=10s --start-period=5m \
    CMD ["python", "-c", "import httpx, os; httpx.get(f'http://127.0.0.1:{os.environ[\"NEAF_PORT\"]}/readyz', trust_env=False).raise_for_status()"]
ENTRYPOINT ["neaf"]
CMD ["serve"]
