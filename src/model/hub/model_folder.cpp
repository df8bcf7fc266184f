#include "model/hub/model_folder.h"

#include <algorithm>

#include "base/console.h"
#include "base/suggest.h"
#include "model/hub/download.h"
#include "model/hub/names.h"
#include "model/hub/needed_files.h"

namespace keel {
namespace {

// The model folder beside `folder` whose name is nearest to its own.
std::optional<Path> similar_folder(const Path& folder) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder.parent_path(), ignored)) {
    if (fs::exists(entry.path() / kHubConfig, ignored) || fs::exists(entry.path() / kHubTokenizer, ignored)) {
      names.push_back(entry.path().filename());
    }
  }
  std::ranges::sort(names);
  if (const auto name = nearest_word(folder.filename().native(), names)) return folder.parent_path() / *name;
  return std::nullopt;
}

std::string no_such_folder(const Path& folder) {
  const auto similar = similar_folder(folder);
  return fmt::format("{}: no such folder; {}", folder,
                     similar ? fmt::format("did you mean {}?", *similar) : "check the path.");
}

// Whether `commit` has the files, and nothing is left to ask the hub about the optional ones.
bool is_settled(const ModelCache& cache, const std::string& commit, NeededFiles files) {
  return !first_lacking_file(cache.snapshot(commit), files) &&
         std::ranges::none_of(small_files(files), [&](const std::string& file) {
           return cache.presence(commit, file) == Presence::kUnknown;
         });
}

// Throws for a name that leads nowhere. `obstacle` is why the hub did not help.
template <class Error>
[[noreturn]] void give_up(const ModelCache& cache, const Path& folder, const std::string& lacking,
                          const std::string& obstacle) {
  const std::string& name = cache.hub_name();
  std::error_code ignored;
  if (fs::exists(cache.folder(), ignored)) {
    throw Error(fmt::format("{}: {} is not in the cache {}, and {}", name, lacking, cache.root(), obstacle));
  }
  const bool in_local_folder =
      Path(name).has_parent_path() && fs::is_directory(folder.parent_path(), ignored);
  if (in_local_folder || similar_folder(folder)) {
    refuse("{}\nIf the hub's model {} was meant: {}", no_such_folder(folder), name, obstacle);
  }
  throw Error(fmt::format("{}: there is no such folder as {}, it is not in the cache {}, and {}", name,
                          folder, cache.root(), obstacle));
}

// The commit whose snapshot has the files. `folder` is where a local model of that name would be.
std::string fetch_commit(const HubSettings& settings, const ModelCache& cache, const std::string& revision,
                         NeededFiles files, const Path& folder) {
  if (is_commit(revision) && is_settled(cache, revision, files)) return revision;
  const std::optional<std::string> known = cache.commit_of(revision);
  const auto lacking = [&] {
    return known ? first_lacking_file(cache.snapshot(*known), files) : "revision " + revision;
  };
  const auto from_cache = [&]<class Error>(const Error& obstacle, bool announce) {
    if (const std::optional<std::string> file = lacking()) {
      // Without the hub, the cache can still show that a model needs converting.
      if (known && cache.presence(*known, *file) == Presence::kAbsent) {
        refuse_older_form(cache.hub_name(), *known, *file, [&](const std::string& older) {
          return cache.presence(*known, older) == Presence::kCached;
        });
      }
      give_up<Error>(cache, folder, *file, obstacle.what());
    }
    if (announce)
      warn("using the cached {} at commit {}, since {}", cache.hub_name(), *known, obstacle.what());
    return *known;
  };

  if (const auto variable = offline_variable()) {
    return from_cache(InputError(*variable + " forbids downloads; fetch it first with that unset"), false);
  }
  try {
    return download_snapshot(settings, cache, revision, files, !lacking());
  } catch (const HubUnreachable& obstacle) {
    return from_cache(obstacle, true);
  } catch (const HubRefusal& obstacle) {
    return from_cache(obstacle, true);
  }
}

}  // namespace

ModelFolder fetch_model(const std::string& name, NeededFiles files, const Path& base,
                        const std::string& revision) {
  if (name.empty()) refuse("the model's name is empty; name a folder, or a model on the hub as OWNER/NAME");
  Path folder = fs::absolute(base / expand_home(name));
  std::error_code error;
  const fs::file_status status = fs::status(folder, error);
  if (fs::is_directory(status)) {
    if (!revision.empty()) warn("{} is a folder, so its revision \"{}\" is not used", name, revision);
    return {.path = fs::canonical(folder)};
  }

  folder = folder.lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  if (fs::exists(status)) {
    refuse("{}: is a file; name the folder that holds the model, such as {}", folder, folder.parent_path());
  }
  if (name.find("://") != std::string::npos) {
    refuse("{}: is an address; name a model on the hub as OWNER/NAME, and a mirror in HF_ENDPOINT", name);
  }
  if (!is_hub_name(name)) {
    if (!fs::status_known(status)) refuse("{}: {}; check the path", folder, error.message());
    throw InputError(no_such_folder(folder));
  }
  if (!revision.empty() && !is_revision(revision)) {
    refuse("{}: the revision \"{}\" is not the name of a branch, a tag or a commit; correct it", name,
           revision);
  }

  const HubSettings settings = hub_settings();
  const ModelCache cache(settings.cache, name);
  const std::string commit =
      fetch_commit(settings, cache, revision.empty() ? "main" : revision, files, folder);
  return {.path = cache.snapshot(commit), .hub_name = name, .revision = commit};
}

std::vector<std::string> companion_files(const Path& folder) {
  std::vector<std::string> names;
  for (const char* name : kCompanionFiles) {
    if (fs::is_regular_file(folder / name)) names.emplace_back(name);
  }
  const Path templates = "additional_chat_templates";
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder / templates, ignored)) {
    if (entry.path().extension() == ".jinja") names.push_back(templates / entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace keel
