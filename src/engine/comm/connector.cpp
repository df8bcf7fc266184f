#include "engine/comm/connector.h"

#include "engine/comm/c10d/c10d_backend.h"
#include "engine/comm/host_backend.h"
#include "engine/comm/staged_backend.h"
#include "engine/comm/transport.h"

namespace keel {
namespace {

constexpr std::string_view kVendorLibrary = KEEL_VENDOR_COLLECTIVES;  // empty if the build has none

class LibraryConnector : public Connector {
 public:
  LibraryConnector(Collectives collectives, JoinGroups request, at::Device place, AddressBook& book)
      : collectives_(std::move(collectives)), request_(std::move(request)), place_(place), book_(book) {}

  std::unique_ptr<Backend> connect(const std::vector<int64_t>& members, int64_t index) override {
    // All ranks count alike, through all layouts that they are given.
    static int calls = 0;
    ++calls;
    if (members.empty()) return nullptr;
    const Membership membership{members, index, fmt::format("{}-{}", calls, members.front()), request_,
                                book_};
    if (collectives_.library == kVendorLibrary) return vendor_backend(membership, place_);
    const bool strict = request_.has_strict_collectives;
    std::unique_ptr<Backend> host = collectives_.library == "MPI"
                                        ? host_backend(members, index, calls, strict)
                                        : gloo_backend(membership);
    if (!collectives_.is_staged && !strict) return host;
    return staged_backend(std::move(host), std::ssize(members), index, strict);
  }

 private:
  Collectives collectives_;
  JoinGroups request_;
  at::Device place_;
  AddressBook& book_;
};

}  // namespace

Collectives choose_collectives(const std::string& choice, at::Device place) {
  if (choice == "auto" && !place.is_cpu() && !kVendorLibrary.empty()) return {std::string(kVendorLibrary)};
  return {choice == "gloo" || transport_version() == "none" ? "Gloo" : "MPI",
          choice == "staged" || !place.is_cpu()};
}

std::string built_collectives() {
  return fmt::format("{}{}Gloo", kVendorLibrary, kVendorLibrary.empty() ? "" : ", ");
}

std::unique_ptr<Connector> make_connector(const Collectives& collectives, const OpenDevice& opened,
                                          const JoinGroups& request, at::Device place, AddressBook& book) {
  if (collectives.library == "MPI") open_transport(opened.rank, opened.ranks);
  return std::make_unique<LibraryConnector>(collectives, request, place, book);
}

}  // namespace keel
