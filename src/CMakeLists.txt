# A folder includes only the folders above it. The first group never includes LibTorch.
shardwright_folder(base fmt::fmt Threads::Threads)
shardwright_folder(files shardwright::base nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto)
shardwright_folder(text shardwright::files PkgConfig::pcre2 utf8proc::utf8proc)
shardwright_folder(data shardwright::text)
