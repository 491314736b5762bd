# Resources that the order service lacks. The test applies them beside it.

resource "aws_lambda_function_recursion_config" "ship" {
  function_name  = aws_lambda_function.python["ship"].function_name
  recursive_loop = "Allow"
}

resource "aws_lambda_runtime_management_config" "ship" {
  function_name     = aws_lambda_function.python["ship"].function_name
  update_runtime_on = "FunctionUpdate"
}

resource "aws_lambda_layer_version_permission" "libraries" {
  for_each       = { one = "111111111111" }
  layer_name     = aws_lambda_layer_version.libraries.layer_name
  version_number = aws_lambda_layer_version.libraries.version
  statement_id   = each.key
  principal      = each.value
  action         = "lambda:GetLayerVersion"
}

resource "aws_lambda_permission" "scheduler" {
  function_name = aws_lambda_function.python["report"].function_name
  action        = "lambda:InvokeFunction"
  principal     = "scheduler.amazonaws.com"
}

resource "aws_sqs_queue" "reports" {
  name = "reports"
}

resource "aws_lambda_function_event_invoke_config" "report" {
  function_name          = aws_lambda_function.python["report"].function_name
  maximum_retry_attempts = 0

  destination_config {
    on_success {
      destination = aws_sqs_queue.reports.arn
    }
  }
}

resource "aws_lambda_event_source_mapping" "paused" {
  event_source_arn                   = aws_sqs_queue.reports.arn
  function_name                      = aws_lambda_function.python["ship"].function_name
  enabled                            = false
  batch_size                         = 100
  maximum_batching_window_in_seconds = length(var.report_at)
  tags                               = { team = var.report_at == "rate(1 day)" ? "a" : "b" }

  filter_criteria {
    filter {
      pattern = jsonencode({ body = { cents = [{ numeric = [">", 100] }] } })
    }
  }
}

resource "aws_scheduler_schedule_group" "later" {
  name = "later"
  tags = { team = "a" }
}

resource "aws_scheduler_schedule" "later" {
  name                = "later"
  group_name          = aws_scheduler_schedule_group.later.name
  description         = "Every field"
  schedule_expression = "rate(2 hours)"
  start_date          = "2100-01-01T00:00:00Z"
  end_date            = "2101-01-01T00:00:00Z"
  state               = "DISABLED"

  flexible_time_window {
    mode                      = "FLEXIBLE"
    maximum_window_in_minutes = 15
  }

  target {
    arn      = aws_sfn_state_machine.fulfil.arn
    role_arn = local.role

    retry_policy {
      maximum_event_age_in_seconds = 600
      maximum_retry_attempts       = 2
    }
  }
}
