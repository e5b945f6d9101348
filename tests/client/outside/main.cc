// Prints rows 1 and 0 of the table "t" on the server given.
#include <embedserve/client.h>

#include <iostream>
#include <vector>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const embedserve::Client client(argv[1]);
  const std::vector<int64_t> ids = {1, 0};
  const auto rows = client.Lookup({.batch = {.features = {{"t"}}, .ids = ids}});
  if (!rows.ok()) {
    std::cerr << rows.status() << "\n";
    return 1;
  }
  for (const float value : rows->values.As<float>()) std::cout << value << " ";
}
