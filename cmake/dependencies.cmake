# Everything is found, nothing is downloaded. environment.yml provides it all.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(utf8proc REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)

if(SHARDWRIGHT_ENGINE)
  find_package(Torch 2.11 REQUIRED)
  find_package(OpenMP REQUIRED)  # ATen's parallel_for is inlined, and is serial without it.
  find_package(hwy REQUIRED)
  find_package(ucx REQUIRED)
  find_package(ucc REQUIRED)
  find_package(CLI11 REQUIRED)
endif()
