FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    CACHE_SERVICE_MODELS__CACHE_DIR=/opt/models

FROM base AS build
# PyPI's torch for Linux brings several gigabytes of CUDA, so it comes from the CPU index first.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /src
COPY constraints.txt ./
RUN python -m venv /opt/venv \
    && pip install --no-cache-dir -c constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md ./
COPY cache_service cache_service
COPY evalsets evalsets
RUN pip install --no-cache-dir -c constraints.txt .
# Only the exported models go on to the image. Their downloads stay in this stage.
ARG HF_ENDPOINT=https://huggingface.co
RUN cache-service prepare && chmod -R a+rX /opt/models

FROM base
RUN useradd --uid 10001 --no-create-home --home-dir /data cache \
    && install -d -o cache -g cache /data
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/models /opt/models
ENV CACHE_SERVICE_STORAGE__DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8080
# /healthz, because a restart does not mend a store that is down. /readyz names such faults.
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["cache-service"]
CMD ["serve", "--host", "0.0.0.0"]
