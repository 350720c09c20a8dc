"""Writes the descriptors in p4lang's `p4runtime` package to standard output.

They are the input of examples/generate.rs, which says how to run both.
"""

import sys

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from p4.v1 import p4runtime_pb2


def add(file: FileDescriptor, files: FileDescriptorSet) -> None:
    """Appends a file after those that it imports, once each."""
    if any(known.name == file.name for known in files.file):
        return
    for dependency in file.dependencies:
        add(dependency, files)
    file.CopyToProto(files.file.add())


def main() -> None:
    files = FileDescriptorSet()
    add(p4runtime_pb2.DESCRIPTOR, files)
    sys.stdout.buffer.write(files.SerializeToString())


if __name__ == "__main__":
    main()
