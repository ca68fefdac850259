# Written by archfit: the package that pkg-config has as @PACKAGE@.
find_package(PkgConfig REQUIRED)
pkg_check_modules(@NAME@ REQUIRED IMPORTED_TARGET @PACKAGE@)
set(@NAME@_LIBRARIES ${@NAME@_LINK_LIBRARIES})
# Projects spell these variables in either case.
string(TOUPPER @NAME@ _archfit_capitals)
set(${_archfit_capitals}_LIBRARIES ${@NAME@_LIBRARIES})
set(${_archfit_capitals}_INCLUDE_DIRS ${@NAME@_INCLUDE_DIRS})
if(NOT TARGET @NAME@::@PACKAGE@)
  add_library(@NAME@::@PACKAGE@ INTERFACE IMPORTED)
  set_target_properties(@NAME@::@PACKAGE@ PROPERTIES INTERFACE_LINK_LIBRARIES PkgConfig::@NAME@)
endif()
