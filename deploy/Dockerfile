# From the checkout's root: docker build -f deploy/Dockerfile -t stretto .
FROM python:3.11.17-slim-bookworm AS base

FROM base AS build
ARG EXTRAS=local,ocr,parquet,anthropic,mcp,audio,whisper,piper,otel,azure,search
ARG PACKAGES=""
ENV UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 VIRTUAL_ENV=/opt/stretto
WORKDIR /source
COPY requirements.lock pyproject.toml ./
RUN pip install --no-cache-dir --constraint requirements.lock uv && python -m venv /opt/stretto
# Dependencies have a layer of their own, which a change of source leaves cached.
RUN uv pip install --constraint requirements.lock --requirements pyproject.toml --extra "$EXTRAS" $PACKAGES
COPY . .
RUN uv pip install --no-deps .

FROM base
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl libgomp1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home stretto \
    && install --directory --owner stretto --group stretto /home/stretto/.cache
COPY --from=build /opt/stretto /opt/stretto
ENV PATH=/opt/stretto/bin:$PATH STRETTO_HOME=/home/stretto/.stretto HF_HUB_DISABLE_TELEMETRY=1
USER 10001:10001
WORKDIR /app
# PID 1 has to reap what killed code steps leave behind, and to heed a SIGTERM during start-up.
ENTRYPOINT ["tini", "--"]
CMD ["stretto", "--help"]
