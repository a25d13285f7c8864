# What `cmake --install` and a wheel hold.
