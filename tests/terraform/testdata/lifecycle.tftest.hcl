
run "two_pipelines" {
  variables {
    pipelines = { orders = { tables = ["public.orders"] }, audit = { tables = ["audit.*"] } }
  }
}

run "one_is_paused" {
  variables {
    pipelines = { orders = { tables = ["public.orders"], paused = true }, audit = { tables = ["audit.*"] } }
  }
}

run "one_gains_a_table_and_the_other_goes" {
  variables {
    pipelines = { orders = { tables = ["public.orders", "public.customers"] } }
  }
}

run "the_overflow_goes" {
  variables {
    pipelines     = { orders = { tables = ["public.orders", "public.customers"] } }
    overflow_days = null
  }
}
