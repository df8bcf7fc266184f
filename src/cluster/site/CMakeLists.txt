include(embed.cmake)
keel_library(site PUBLIC keel_base PRIVATE keel_recipe)
file(GLOB clusters CONFIGURE_DEPENDS clusters/*.toml)
keel_embed(keel_site bundled_clusters ${clusters})
