terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "endpoint" { type = string }
variable "greeting" { type = string }

provider "aws" {
  region                      = "eu-west-1"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints { sfn = var.endpoint }
}

resource "aws_sfn_activity" "greet" {
  name = "greet"
  tags = { greeting = var.greeting }
}

resource "aws_sfn_state_machine" "greeter" {
  name     = "greeter"
  role_arn = "arn:aws:iam::123456789012:role/any"
  publish  = true
  tags     = { greeting = var.greeting }
  definition = jsonencode({
    StartAt = "Greet"
    States = {
      Greet = { Type = "Task", Resource = aws_sfn_activity.greet.id, Parameters = { greeting = var.greeting }, End = true }
    }
  })
}

resource "aws_sfn_alias" "live" {
  name        = "live"
  description = var.greeting
  routing_configuration {
    state_machine_version_arn = aws_sfn_state_machine.greeter.state_machine_version_arn
    weight                    = 100
  }
}

output "alias" { value = aws_sfn_alias.live.arn }
output "activity" { value = aws_sfn_activity.greet.id }
