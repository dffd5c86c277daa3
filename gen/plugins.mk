# The code generators for Go, TypeScript and Java, each from its own registry. Update a version together with the
# runtime's in go.mod, package.json or pom.xml.
PLUGINS := .cache/plugins
PLATFORM = $(subst Darwin,osx,$(subst Linux,linux,$(shell uname -s)))-$(shell uname -m | sed -E 's/aarch64|arm64/aarch_64/')
FROM_MAVEN = mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy \
	-DoutputDirectory=$(PLUGINS) -Dmdep.stripVersion -Dmdep.stripClassifier -Dmdep.overWriteReleases

$(PLUGINS)/go.installed: gen/plugins.mk
	GOBIN=$(CURDIR)/$(PLUGINS) go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
	GOBIN=$(CURDIR)/$(PLUGINS) go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
	touch $@

$(PLUGINS)/typescript.installed: gen/plugins.mk
	npm install --silent --no-audit --no-package-lock --prefix $(PLUGINS) @bufbuild/protoc-gen-es@2.17.0
	touch $@

$(PLUGINS)/java.installed: gen/plugins.mk
	$(FROM_MAVEN) -Dartifact=com.google.protobuf:protoc:4.37.1:exe:$(PLATFORM)
	$(FROM_MAVEN) -Dartifact=io.grpc:protoc-gen-grpc-java:1.86.0:exe:$(PLATFORM)
	chmod +x $(PLUGINS)/*.exe
	touch $@
