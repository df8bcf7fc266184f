# Writes OUT, a source that names the checkout's commit. It runs at every build, and changes OUT only with the commit.
set(commit "$Format:%h$")  # filled in by `git archive`
if(EXISTS ${SOURCE}/.git)
  execute_process(COMMAND git -C ${SOURCE} describe --always --dirty=-modified --exclude=* OUTPUT_VARIABLE commit
                  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit MATCHES "^[0-9a-f]+")
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUT} CONTENT "namespace keel {\nconst char* release() { return \"${VERSION} (commit ${commit})\"; }\n}\n")
