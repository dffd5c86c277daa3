# One image for every service. From the repository's root: docker build -f deploy/Dockerfile -t steproute:0.1.0 .
FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY gen/python gen/python
COPY services services
RUN python -m venv /opt/steproute && /opt/steproute/bin/pip install --no-cache-dir --constraint constraints.txt '.[azure,bedrock,vertex]'

FROM python:3.14-slim-trixie
COPY --from=build /opt/steproute /opt/steproute
RUN useradd --uid 10001 --no-create-home steproute && install -d -o steproute -m 700 /data
ENV PATH=/opt/steproute/bin:$PATH STEPROUTE_DATA_DIR=/data STEPROUTE_HOST=0.0.0.0
USER 10001
VOLUME /data
EXPOSE 8080 50051
ENTRYPOINT ["steproute"]
CMD ["up"]
