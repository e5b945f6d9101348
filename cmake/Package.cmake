# Installs the export set `embedserve`, so that find_package(embedserve) finds the client.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/embedserve)
set(package_config ${PROJECT_BINARY_DIR}/package/embedserveConfig.cmake)
set(package_version ${PROJECT_BINARY_DIR}/package/embedserveConfigVersion.cmake)

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/PackageConfig.cmake.in ${package_config}
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${package_version} COMPATIBILITY SameMinorVersion)

install(EXPORT embedserve NAMESPACE embedserve:: FILE embedserveTargets.cmake
        DESTINATION ${package_dir} COMPONENT client)
install(FILES ${package_config} ${package_version} DESTINATION ${package_dir} COMPONENT client)
