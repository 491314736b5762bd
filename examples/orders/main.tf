variable "database_url" {
  description = "Such as postgresql://app:PASSWORD@host.fcfaas.internal:5432/postgres."
  type        = string
  sensitive   = true
}

variable "timeout" {
  description = "The seconds that each function may run."
  default     = 30
}

variable "report_at" {
  default = "cron(30 2 * * ? *)"
}

# Queues

resource "aws_sqs_queue" "dead_letters" {
  name = "orders-dead-letters"
}

resource "aws_sqs_queue" "orders" {
  name                       = "orders"
  visibility_timeout_seconds = 10
  redrive_policy             = jsonencode({ deadLetterTargetArn = aws_sqs_queue.dead_letters.arn, maxReceiveCount = 3 })

  # moto gives the policy back with other spaces, which would show in every plan.
  lifecycle {
    ignore_changes = [redrive_policy]
  }
}

# Functions

resource "aws_lambda_layer_version" "libraries" {
  layer_name       = "orders-libraries"
  filename         = "build/libraries.zip"
  source_code_hash = filebase64sha256("build/libraries.zip")
}

resource "aws_lambda_function" "python" {
  for_each = {
    api     = "api.handler"
    migrate = "database.migrate"
    report  = "jobs.report"
    ship    = "jobs.ship"
  }

  function_name    = "orders-${each.key}"
  handler          = each.value
  runtime          = "python3.11"
  filename         = "build/app.zip"
  source_code_hash = filebase64sha256("build/app.zip")
  layers           = [aws_lambda_layer_version.libraries.arn]
  role             = local.role
  memory_size      = 256
  timeout          = var.timeout
  tags             = local.tags

  environment {
    variables = merge(local.environment, { DATABASE_URL = var.database_url, QUEUE_URL = aws_sqs_queue.orders.url })
  }

  dead_letter_config {
    target_arn = aws_sqs_queue.dead_letters.arn
  }
}

resource "aws_lambda_function" "consumer" {
  function_name    = "orders-consumer"
  handler          = "consumer.handler"
  runtime          = "python3.11"
  filename         = "build/app.zip"
  source_code_hash = filebase64sha256("build/app.zip")
  layers           = [aws_lambda_layer_version.libraries.arn]
  role             = local.role
  memory_size      = 256
  timeout          = var.timeout
  tags             = local.tags

  environment {
    variables = { DATABASE_URL = var.database_url, WORKFLOW = aws_sfn_state_machine.fulfil.arn }
  }
}

resource "aws_lambda_function" "invoice" {
  function_name    = "orders-invoice"
  handler          = "orders.Invoice"
  runtime          = "java17"
  filename         = "build/invoice.jar"
  source_code_hash = filebase64sha256("build/invoice.jar")
  role             = local.role
  memory_size      = 512
  timeout          = var.timeout
  tags             = local.tags

  environment {
    variables = { DATABASE_URL = var.database_url }
  }
}

resource "aws_lambda_invocation" "migrate" {
  function_name = aws_lambda_function.python["migrate"].function_name
  input         = "{}"
}

# The workflow

locals {
  retry = [{ ErrorEquals = ["States.ALL"], MaxAttempts = 5 }]
}

resource "aws_sfn_state_machine" "fulfil" {
  name     = "orders-fulfil"
  role_arn = local.role
  definition = jsonencode({
    StartAt = "Invoice"
    States = {
      Invoice = { Type = "Task", Resource = aws_lambda_function.invoice.arn, Retry = local.retry, Next = "Pack" }
      Pack    = { Type = "Wait", Seconds = 2, Next = "Ship" }
      Ship    = { Type = "Task", Resource = aws_lambda_function.python["ship"].arn, Retry = local.retry, End = true }
    }
  })
}

# Triggers

resource "aws_lambda_function_url" "api" {
  function_name      = aws_lambda_function.python["api"].function_name
  authorization_type = "NONE"
}

resource "aws_lambda_event_source_mapping" "orders" {
  event_source_arn        = aws_sqs_queue.orders.arn
  function_name           = aws_lambda_function.consumer.arn
  function_response_types = ["ReportBatchItemFailures"]
  depends_on              = [aws_lambda_invocation.migrate]

  scaling_config {
    maximum_concurrency = 2
  }
}

resource "aws_scheduler_schedule" "report" {
  name                         = "orders-report"
  schedule_expression          = var.report_at
  schedule_expression_timezone = "Europe/Berlin"
  depends_on                   = [aws_lambda_invocation.migrate]

  flexible_time_window {
    mode = "OFF"
  }

  target {
    arn      = aws_lambda_function.python["report"].arn
    role_arn = local.role
    input    = jsonencode({ time = "<aws.scheduler.scheduled-time>" })

    dead_letter_config {
      arn = aws_sqs_queue.dead_letters.arn
    }
  }
}

output "url" {
  value = aws_lambda_function_url.api.function_url
}
