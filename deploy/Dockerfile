# From the repository's root: docker build -f deploy/Dockerfile -t phenosift:0.2.0 .
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv
COPY . /source
RUN UV_PROJECT_ENVIRONMENT=/opt/phenosift uv sync --project /source --frozen --no-dev --no-editable --extra dask
# numba's cache is keyed by the sources' modification times, and image layers keep only whole seconds.
RUN find /opt/phenosift -name '*.py' -exec touch -d @1700000000 {} + && /opt/phenosift/bin/python -m compileall -q /opt/phenosift/lib

FROM python:3.11-slim
# The cache is keyed by the CPU too, so one is named instead of the builder's. On Arm, pass CPU=generic.
ARG CPU=x86-64-v3
ENV PATH=/opt/phenosift/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" OPENBLAS_NUM_THREADS=1
COPY --from=build /opt/phenosift /opt/phenosift
COPY deploy/entrypoint.sh /opt/phenosift/entrypoint.sh
RUN NUMBA_CACHE_DIR=/opt/phenosift/kernels phenosift compile && chmod -R a+rX /opt/phenosift/kernels
RUN useradd --uid 10001 --no-create-home phenosift && install -d -o 10001 -g 10001 /data /backups
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["sh", "/opt/phenosift/entrypoint.sh"]
CMD ["phenosift", "--help"]
