# libbrushless.so, and what `cmake --install` gives a C program.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
require_library(FFI libffi libffi-dev)

# The tests link the same objects statically, so that they can reach inside.
file(GLOB embedding_sources CONFIGURE_DEPENDS frontend/c/*.c)
add_library(brushless_embedding STATIC ${embedding_sources})
target_link_libraries(brushless_embedding PUBLIC brushless_core PkgConfig::FFI)
# The program's exceptions pass through these, and must run their cleanups.
target_compile_options(brushless_core PRIVATE -fexceptions)
target_compile_options(brushless_embedding PRIVATE -fexceptions)

add_library(brushless SHARED $<TARGET_OBJECTS:brushless_embedding>)
add_library(brushless::brushless ALIAS brushless)
target_link_libraries(brushless PRIVATE brushless_core PkgConfig::FFI)
target_include_directories(brushless INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# It cannot be unloaded, since its pool's threads never end.
target_link_options(brushless PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(brushless PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                           INSTALL_RPATH_USE_LINK_PATH ON)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/brushless)
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(cmake/brushless.pc.in brushless.pc @ONLY)
write_basic_package_version_file(brushless-config-version.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS brushless EXPORT brushless COMPONENT library)
install(FILES include/brushless.h TYPE INCLUDE COMPONENT library)
install(FILES ${thread_source} DESTINATION ${CMAKE_INSTALL_DATADIR}/brushless COMPONENT library)
install(FILES LICENSE TYPE DOC COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/brushless.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
install(EXPORT brushless NAMESPACE brushless:: FILE brushless-config.cmake DESTINATION ${package_directory}
        COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/brushless-config-version.cmake DESTINATION ${package_directory}
        COMPONENT library)
