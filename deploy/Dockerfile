# One image for every role. Build it from the repository root:
#   docker build -f deploy/Dockerfile -t efdpc:local .
FROM python:3.15-slim

# .dockerignore lets only the package's sources through: no keys and no tables.
COPY . /src
# uv installs several times faster than pip, and does not stay in the image.
RUN python -m pip install --no-cache-dir --no-compile --target /src/uv uv \
 && /src/uv/bin/uv venv --no-cache --python /usr/local/bin/python /opt/efdpc \
 && /src/uv/bin/uv pip install --no-cache --python /opt/efdpc /src'[private]' \
 && rm -r /src/uv
ENV PATH=/opt/efdpc/bin:$PATH

# This tests the install, and leaves bytecode for just the modules that efdpc imports.
# A read-only container would otherwise compile them at every start and health check.
RUN efdpc demo --out /src/demo && rm -r /src/demo

# A new named volume takes the owner and mode of the folder that it is mounted on.
RUN install -d -o 10001 -g 10001 -m 700 /member \
 && install -d -o 10001 -g 10001 -m 755 /cards /federation
ENV EFDPC_HOME=/member EFDPC_FEDERATION=/federation/federation.json

USER 10001:10001
ENTRYPOINT ["efdpc"]
CMD ["--help"]
