description: xh, hey, socat and protoc, for HTTP and gRPC
# libprotobuf-dev has the standard .proto files.
apt: [hey, libprotobuf-dev, protobuf-compiler, socat, xh]
