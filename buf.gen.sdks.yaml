# The router's API in Go, TypeScript and Java. `make generate-sdks` installs the plugins and runs this.
version: v2
managed:
  enabled: true
  override:
    - {file_option: go_package_prefix, value: example.com/steproute/gen/go}
    - {file_option: java_package_prefix, value: ""}
inputs:
  - {directory: protos, paths: [protos/steproute/common, protos/steproute/router]}
plugins:
  - {local: .cache/plugins/protoc-gen-go, out: gen/go, opt: paths=source_relative}
  - {local: .cache/plugins/protoc-gen-go-grpc, out: gen/go, opt: paths=source_relative}
  - {local: .cache/plugins/node_modules/.bin/protoc-gen-es, out: gen/typescript, opt: import_extension=js}
  - {protoc_builtin: java, protoc_path: .cache/plugins/protoc.exe, out: gen/java/src/main/java}
  - {local: .cache/plugins/protoc-gen-grpc-java.exe, out: gen/java/src/main/java, opt: "@generated=omit"}
