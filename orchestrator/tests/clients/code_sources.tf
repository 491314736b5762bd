terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "endpoint" { type = string }
variable "source_version" { type = string }
variable "layer_version" { type = string }
variable "image" { type = string }
# The function `image` has an image_config only while this has an item.
variable "folders" { type = list(string) }

provider "aws" {
  endpoints { lambda = var.endpoint }
  skip_requesting_account_id  = true
  skip_credentials_validation = true
}

locals {
  role = "arn:aws:iam::123456789012:role/any"
}

resource "aws_lambda_layer_version" "shared" {
  layer_name          = "shared"
  s3_bucket           = "code"
  s3_key              = "layer.zip"
  s3_object_version   = var.layer_version
  compatible_runtimes = ["python3.11"]
}

resource "aws_lambda_function" "zipped" {
  function_name     = "zipped"
  role              = local.role
  runtime           = "python3.11"
  handler           = "app.handler"
  s3_bucket         = "code"
  s3_key            = "app.zip"
  s3_object_version = var.source_version
  layers            = [aws_lambda_layer_version.shared.arn]
}

resource "aws_lambda_function" "image" {
  function_name = "image"
  role          = local.role
  package_type  = "Image"
  image_uri     = var.image
  dynamic "image_config" {
    for_each = var.folders
    content { working_directory = "/${image_config.value}" }
  }
}

resource "aws_lambda_function" "configured" {
  function_name = "configured"
  role          = local.role
  package_type  = "Image"
  image_uri     = var.image
  publish       = true
  image_config {
    entry_point       = ["./count"]
    command           = ["app.handler"]
    working_directory = "/app"
  }
}
