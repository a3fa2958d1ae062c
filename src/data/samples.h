// Single samples of a Dataset, each as a record of a model's inputs.
#pragma once

#include "data/batches.h"

namespace quench::data {

// It shares the batch's memory.
Record sample_in(const Batch& batch, const Graph& graph, int64_t index);

// Reads all of the data.
int64_t count_samples(const Dataset& data, const Graph& graph);

// The numbers below `count`, in an order that looks random and never changes.
std::vector<int64_t> shuffled_numbers(int64_t count);

// Copies of the samples with these distinct numbers, in their order.
std::vector<Record> pick_samples(const Dataset& data, const Graph& graph,
                                 std::span<const int64_t> numbers);

// Its batches have the samples in their order.
Dataset dataset_of_samples(const Graph& graph, std::vector<Record> samples);

}  // namespace quench::data
