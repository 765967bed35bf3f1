ARG PYTHON_IMAGE=python:3.13-slim

FROM ${PYTHON_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
# First and on their own, so that a change of code reuses this layer.
COPY requirements/production.txt requirements/
RUN python -m venv /opt/steadybeat && /opt/steadybeat/bin/pip install --no-deps -r requirements/production.txt
COPY pyproject.toml README.md LICENSE ./
COPY steadybeat steadybeat
RUN /opt/steadybeat/bin/pip install --no-deps . && /opt/steadybeat/bin/pip check

FROM ${PYTHON_IMAGE}
RUN useradd --uid 10001 --user-group --home-dir /tmp steadybeat && install -d -o 10001 -g 10001 -m 700 /data
COPY --from=build /opt/steadybeat /opt/steadybeat
ENV PATH=/opt/steadybeat/bin:$PATH PYTHONUNBUFFERED=1 STEADYBEAT_HOME=/data STEADYBEAT_LOG_FORMAT=json
# Modules that a derived image copies here can be named in STEADYBEAT_MODULES.
WORKDIR /app
# A number, or Kubernetes could not tell that it is not root.
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["steadybeat"]
CMD ["--help"]
