# lib/libsailfin.so, for C++ programs and the Python package.
