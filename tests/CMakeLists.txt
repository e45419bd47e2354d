find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support INTERFACE shardwright::files GTest::gmock GTest::gtest_main)

foreach(folder base files text data model layout schedule launch)
  shardwright_tests(${folder})
endforeach()

if(SHARDWRIGHT_ENGINE)
  foreach(folder comm ops train)
    shardwright_tests(${folder})
  endforeach()
endif()
