add_executable(sharded_matmul sharded_matmul.cpp)
target_link_libraries(sharded_matmul PRIVATE shardwright::sharding)
