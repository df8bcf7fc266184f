include(../site/embed.cmake)
keel_library(judge PUBLIC keel_supervise keel_corpus keel_chat PRIVATE keel_site)
file(GLOB parts CONFIGURE_DEPENDS page/*)
keel_embed(keel_judge page_parts ${parts})
