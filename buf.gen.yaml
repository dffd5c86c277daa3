version: v2
plugins:
  - {protoc_builtin: python, protoc_path: python-grpc-tools-protoc, out: gen/python}
  - {local: protoc-gen-mypy, out: gen/python}
  - {local: protoc-gen-mypy_grpc, out: gen/python}
