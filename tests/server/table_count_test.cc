#include <gtest/gtest.h>

#include <vector>

#include "server/tables/definition.h"
#include "server/tables/import.h"
#include "server/tables/lifecycle.h"
#include "server/tables/quantize.h"

namespace embedserve::server {
namespace {

v1::Table Named(const std::string& name) {
  v1::Table table;
  table.set_name(name);
  table.set_dim(8);
  table.set_rows(1);
  return CompleteDefinition(table).value();
}

TEST(TableCountTest, NoCallMakesATablePastTheLimit) {
  Catalog catalog(Shards::Open("cpu", 1).value());
  const Lanes lanes = Lanes::Open(catalog.shards()).value();
  const auto codes = [&](const std::string& name) {
    v1::CreateTableRequest create;
    v1::ImportTableRequest import;
    v1::QuantizeTableRequest quantize;
    *create.mutable_table() = *import.mutable_table() = Named(name);
    quantize.set_table("t0");
    quantize.set_into(name);
    return std::vector{
        CreateTable::Prepare(create, catalog).value()->Reserve(catalog, lanes).code(),
        Import().Add(import, catalog).code(),
        QuantizeTable::Prepare(quantize, catalog).value()->Reserve(catalog, lanes).code()};
  };
  std::vector<TableHandle> tables(10'000);
  for (size_t i = 0; i < tables.size(); ++i) {
    tables[i] =
        Table::Allocate(Named(absl::StrCat("t", i)), catalog.shards(), catalog.Load()).value();
  }
  using enum absl::StatusCode;
  catalog.Replace(tables);
  EXPECT_EQ(codes("more"), std::vector(3, kResourceExhausted));
  EXPECT_EQ(codes("t1"), (std::vector{kOk, kOk, kAlreadyExists}));
  catalog.Remove(*tables.back());
  EXPECT_EQ(codes("more"), std::vector(3, kOk));
}

}  // namespace
}  // namespace embedserve::server
