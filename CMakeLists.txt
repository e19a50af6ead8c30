cmake_minimum_required(VERSION 3.25...3.28 FATAL_ERROR)

project(CBCTMetalMAR)

# The project has no public address yet. Replace example.org here and in CBCTMetalMAR.json.
# The Extensions Index reads these lines as text, so they can hold no variable.
set(EXTENSION_HOMEPAGE "https://example.org/PLACEHOLDER/CBCTMetalMAR")
set(EXTENSION_ICONURL "https://example.org/PLACEHOLDER/CBCTMetalMAR/raw/main/CBCTMetalMAR/Resources/Icons/CBCTMetalMAR.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/PLACEHOLDER/CBCTMetalMAR/raw/main/docs/images/slicer-result.png")
set(EXTENSION_CONTRIBUTORS "The CBCTMetalMAR contributors")
set(EXTENSION_DESCRIPTION "Metal artifact reduction for cone-beam CT, from projections or from a \
reconstructed volume. Research software, not a medical device. Its optional NMAR and frequency-split \
methods may be patented.")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(CBCTMetalMAR)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
