# Each folder with a CMakeLists.txt is a target.
file(GLOB targets CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(target ${targets})
  cmake_path(GET target PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
