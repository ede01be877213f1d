# A project outside the tree, which finds the installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)
find_package(brushless 0.1 REQUIRED)
add_executable(embed ../../examples/embed.c)
target_link_libraries(embed PRIVATE brushless::brushless)
