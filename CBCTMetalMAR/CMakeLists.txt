set(MODULE_NAME CBCTMetalMAR)

file(GLOB library RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "${MODULE_NAME}Lib/*.py")
file(GLOB_RECURSE resources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS "Resources/*")

slicerMacroBuildScriptedModule(
  NAME ${MODULE_NAME}
  SCRIPTS ${MODULE_NAME}.py ${library}
  RESOURCES ${resources}
  WITH_GENERIC_TESTS
  )

# The engine keeps the checkout's layout, in the folder where CBCTMetalMARLib/locations.py looks for it.
get_filename_component(root "${CMAKE_CURRENT_SOURCE_DIR}" DIRECTORY)
file(GLOB_RECURSE engine RELATIVE "${root}" CONFIGURE_DEPENDS
  "${root}/Logic/cbctmar/*"
  "${root}/Training/cbctmar_training/*"
  "${root}/Commands/cbctmar_cli/*"
  )
list(FILTER engine EXCLUDE REGEX "/__pycache__/")
set(engine_scripts ${engine})
list(FILTER engine_scripts INCLUDE REGEX "\\.py$")
list(FILTER engine EXCLUDE REGEX "\\.py$")

ctkMacroCompilePythonScript(
  TARGET_NAME ${MODULE_NAME}Engine
  SOURCE_DIR "${root}"
  SCRIPTS ${engine_scripts}
  RESOURCES pyproject.toml LICENSE ${engine}
  DESTINATION_DIR "${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}/${MODULE_NAME}Engine"
  INSTALL_DIR "${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}"
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
